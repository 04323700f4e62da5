"""Program and arrays in, arrays out: compilers and engines."""
