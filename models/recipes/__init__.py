"""How each of the zoo's models is made. A recipe is a function, named after its model, that writes one file."""
