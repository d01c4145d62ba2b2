"""A split's grouping in words, for the decisions that a run and its previews show."""

_KEPT_TOGETHER = {
    "skeleton": "copies, conformers, tautomers, protonation states and near-identical frames stay on one side",
    "bonds": "structures with the same bond graph, and near-identical frames, stay on one side",
    "none": "each structure is placed on its own, so copies and neighbouring frames can be on both sides",
}


def grouping_in_words(rule: str | None, blocks: bool = False) -> str:
    """Describe which structures a split keeps together.

    `rule` is the study's `split.group`, and `blocks` says that a large group was cut into blocks of frames.
    """
    words = _KEPT_TOGETHER.get(rule or "skeleton", f'structures with the same "{rule}" stay on one side')
    if blocks:
        words += "; a trajectory or molecule that is over a fifth of the data is tested in blocks of frames"
    return words
