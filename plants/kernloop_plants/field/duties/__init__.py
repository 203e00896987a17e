"""Plants from first principles, each with the setpoints and the upsets of its job."""

from kernloop_plants.field.duties import awkward, core, further, held_out

SETS = {
    "core": core.DUTIES,
    "further": further.DUTIES,
    "held-out": held_out.DUTIES,
    "awkward": awkward.DUTIES,
}
DUTIES = {duty.name: duty for duties in SETS.values() for duty in duties}
