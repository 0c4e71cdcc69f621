"""Framework-free descriptions of jobs, and the contract that their twins implement."""
