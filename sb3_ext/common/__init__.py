"""What every algorithm shares: checks, acting, saving and resuming."""
