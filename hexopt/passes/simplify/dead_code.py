"""Dead-code elimination, for what is dead on arrival; an edit removes what it leaves dead itself.

onnx-ir's own also trims unused outputs, and some of its versions thereby take BatchNormalization out of training mode.
"""

from hexopt.graph.edit import Editor, values_in


def remove_dead_code(editor: Editor) -> None:
    editor.discard(values_in(editor.graph))
