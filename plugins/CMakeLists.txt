# Tuner plugins.
