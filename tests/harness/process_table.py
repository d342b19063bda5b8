"""What is running, as `ps` sees it."""

import subprocess


def _running():
    listing = subprocess.check_output(
        ["ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args="], text=True
    )
    rows = (line.split(maxsplit=3) for line in listing.splitlines())
    return {int(pid): (int(parent), line) for pid, parent, state, line in rows if state[0] != "Z"}


def children(parent_id):
    """Give the command line of each child, by process id."""
    return {pid: line for pid, (parent, line) in _running().items() if parent == parent_id}


def descendants(ancestor_id):
    running, found, generation = _running(), {}, {ancestor_id: ""}
    while generation:
        generation = {pid: line for pid, (parent, line) in running.items() if parent in generation}
        found |= generation
    return found


def survivors(process_ids):
    return {pid: line for pid, (_, line) in _running().items() if pid in process_ids}
