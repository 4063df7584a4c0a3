"""Runs a command, and prints the most memory that any one of its processes held."""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.call(sys.argv[1:])
    print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    sys.exit(status)
