"""`lockstep accept`: checks the installed programs against plain PyTorch, on this machine's GPUs or else its CPUs.

It needs only torch and the standard library, so that it runs wherever Lockstep does.
"""
