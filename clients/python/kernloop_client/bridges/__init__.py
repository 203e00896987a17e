"""Connect a PLC or an instrument to a loop, over Modbus TCP or OPC UA."""
