"""The recognisers of Kale's thesis. Each is a module that defines `measure(settings)`."""
