"""`lockstep accept`: tries the installed programs on this machine's cards, or its CPUs, beside plain PyTorch.

It needs only torch and the standard library, so that it runs wherever Lockstep does.
"""
