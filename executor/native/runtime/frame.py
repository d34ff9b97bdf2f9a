"""The frame: the int64 words that hold all the state of one call.

After the header come the Python objects that the call holds, and then the slots. A slot starts
with the address of a value. If the value's shape is unknown, its capacity and shape follow.
"""

ARENA = 0  # the slot of the memory that was planned ahead
CONSTANTS = 1  # the slot of the program's constants
FAULT = 2  # set by any thread that finds something wrong
DETAILS = 3  # two words that tell more about a fault
FUEL = 5  # the work that loops may do before they next look at the clock
NEXT_POLL = 6  # when to next look for a signal
TABLES = 7  # the address of the tables that compute sizes
SELF = 8  # the slot of the frame itself, whose words hold the sizes
HOST = 9  # what a fault is reported to: Python's list of handlers, or a C library's context
LENIENT = 10  # whether to go on past the guards that are only about speed
HEADER_WORDS = 11

# Before the frame lie the workspace's size, and the slots of blocks that outlast a call.
LEADING_WORDS = 16
KEPT_SLOTS = range(-2, -LEADING_WORDS, -2)

CAPACITY, SHAPE = 1, 2  # within a slot

ALIGNMENT = 64
LARGEST_BYTES = 2**48  # more than any machine has, and far from overflowing an int64
FULL_TANK = 100_000  # elements
