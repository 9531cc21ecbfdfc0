"""What a kernel's threads compute with, written once for a GPU and for the simulator's twins."""
