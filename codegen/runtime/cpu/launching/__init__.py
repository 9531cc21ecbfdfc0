"""From a plan's stages to tasks on threads, in native code."""
