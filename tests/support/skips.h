// Decides whether a test may skip. tests/expected-skips.txt has the rule and the list; testing.py applies it in Python.
#pragma once
#include <stdbool.h>

// Prints the reason, which has the form "name: details", and says so if that skip is not expected.
bool skip_is_expected(const char *reason);
