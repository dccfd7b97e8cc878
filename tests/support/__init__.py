"""What the tests written in Python share. They import it with the folder tests on PYTHONPATH."""
