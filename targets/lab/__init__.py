"""The lab file, and sharing and reaching its devices."""
