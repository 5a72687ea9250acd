"""Many runs at once: a pool of lanes under `vmap`, each refilled when its trial ends."""
