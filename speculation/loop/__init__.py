"""An ordinary loop of model and tools, whose next reads start before the model asks."""
