"""The system calls that Landlock cannot judge. The kernel holds each one until the trial's keeper has answered it."""
