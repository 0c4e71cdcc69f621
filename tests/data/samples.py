"""Small made-up files with the quirks of the public data that the manual and the examples read."""

import numpy as np

from harness.data import landmarks

POINTS = [("face", 61), ("face", 291), ("left_hand", 0), ("right_hand", 0)]


def write_air(path, rows=900):
    """Daily cycles, with semicolons, decimal commas and -200 for a gap."""
    generator = np.random.default_rng(0)
    values = 10 + 5 * np.sin(np.arange(rows)[:, None] * np.pi / 12 + np.arange(4)) + generator.normal(0, 0.2, (rows, 4))
    values[400:405] = -200
    lines = [";".join(["10/03/2004", *(f"{x:.2f}".replace(".", ",") for x in row)]) for row in values]
    path.write_text("\n".join(["Date;C6H6(GT);PT08.S1(CO);T;RH", *lines]))
    return path


def write_recordings(folder, rows=600):
    """A file for each gesture, in which that one takes turns with rest. Its channel is then the loud one."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    for gesture in range(1, 4):
        labels = np.arange(rows) // 60 % 2 * gesture
        values = generator.normal(0, 1, (rows, 8))
        values[:, gesture] *= np.where(labels, 8, 1)
        np.savetxt(folder / f"{gesture}.txt", np.column_stack([values, labels]), "%.2f," * 8 + "%d")
    return folder


def write_vowels(path, count=45, seed=0):
    """Series of 7 to 15 rows, sorted by their speaker, who shifts one channel."""
    generator = np.random.default_rng(seed)
    lines = ["@problemName vowels", "@classLabel true 1 2 3", "@data"]
    for speaker in np.arange(count) * 3 // count:
        values = generator.normal(0, 1, (4, generator.integers(7, 16)))
        values[speaker] += 2
        lines.append(":".join([*(",".join(f"{x:.3f}" for x in channel) for channel in values), str(speaker + 1)]))
    path.write_text("\n".join(lines))
    return path


def write_clips(folder, labels="aabbabab"):
    """Landmark clips of different lengths in `clips`, whose left hand is lost in one frame, and their `train.csv`."""
    (folder / "clips").mkdir()
    generator = np.random.default_rng(0)
    for number in range(len(labels)):
        values = generator.uniform(0.1, 0.9, (5 + number, 3 * len(POINTS)))
        values[2, 6:9] = np.nan
        header = ",".join(landmarks.column_names(POINTS))
        np.savetxt(folder / f"clips/{number}.csv", values, "%.3f", ",", header=header, comments="")
    rows = [f"clips/{number}.csv,{label}" for number, label in enumerate(labels)]
    (folder / "train.csv").write_text("\n".join(["path,sign", *rows]))
    return folder / "clips"
