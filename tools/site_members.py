"""A Griffe extension that lists each class's members as its users meet them."""

import griffe


class InheritedMembers(griffe.Extension):
    pass
