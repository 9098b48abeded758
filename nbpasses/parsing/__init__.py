"""Options as they are typed: on the command line, and after a magic."""
