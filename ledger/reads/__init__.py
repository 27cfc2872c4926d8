"""Questions that the writer's state answers, without the projections."""
