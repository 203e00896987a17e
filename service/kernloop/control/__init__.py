"""What is decided: the control laws, the observer, commissioning and the guards."""
