"""How much leakkit reads before it refuses. docs/formats.md states these, and a test keeps the two in step."""

MIB = 1 << 20

LINE_LENGTH = 64 * MIB  # also one XML element
STACK_DEPTH = 10_000
FINDINGS = 10_000_000
PROCESSES = 100_000  # in one file
UNPACKED_SIZE = 16 * 1024 * MIB  # of one compressed file or archive
NESTING = 4  # a .log.xz in a .tar.gz is three deep
MEMBERS = 100_000
IN_MEMORY = 256 * MIB  # a trace, or a zip inside another wrapper: both are held whole

# A compression bomb is mostly filler. Refusing on that takes a second; unpacking up to UNPACKED_SIZE takes a minute.
FILLER = 256 * MIB
FILLER_RATIO = 200
