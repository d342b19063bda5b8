"""The writer's loop and the upkeep jobs."""
