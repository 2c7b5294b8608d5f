from dataclasses import replace

import numpy as np

import tellapart
from support.color_run import write_color_run
from support.predictions import score_pairs, simulate_multi_label
from tellapart.cli.commands.evaluate import print_evaluation_summary
from tellapart.cli.commands.train import print_training_summary
from tellapart.evaluation.results import RunScores, compute_scores
from tellapart.runs.directory import (
    MANIFEST_FILE,
    METRICS_FILE,
    read_manifest,
    write_json,
)


def summarize_run(directory, capsys, scores, **manifest_values):
    write_color_run(directory)
    write_json(directory / METRICS_FILE, scores.to_dict())
    manifest = read_manifest(directory) | {"format": 3} | manifest_values
    write_json(directory / MANIFEST_FILE, manifest)
    print_training_summary(tellapart.load(directory))
    return capsys.readouterr().out


def test_evaluation_summary_gives_counts_and_intervals(capsys):
    print_evaluation_summary(replace(score_pairs([(0, 0)] * 9 + [(0, 1)]), duplicates=1))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1] == "a 100.0% (70-100) 9/9 90.0% (59-99) 9/10 94.7% (74-100)"
    assert lines[2] == "b n/a n/a (no photos) n/a"
    assert all("95% interval" in line for line in lines[3:] if "%" in line)
    assert "Left out: 1 photo that the model was trained on" in lines


def test_multi_label_evaluation_summary_gives_intervals(capsys):
    scores = compute_scores(simulate_multi_label(np.random.default_rng(0), 50))
    print_evaluation_summary(scores)
    table, means = capsys.readouterr().out.split("\n\n")
    assert table.split()[:5] == ["class", "precision", "recall", "F1", "AP"]
    assert f"{scores.classes['class 0'].average_precision:.1%}" in table.splitlines()[1]
    assert means.startswith(f"mAP:      {scores.mean_average_precision:.1%} (95% interval")
    assert ["95% interval" in line for line in means.splitlines()] == [True] * 5


def test_training_summary_names_class_changes(tmp_path, capsys):
    parent = {"added_classes": ["rye"], "removed_classes": ["oat", "a\nb"]}
    scores = RunScores(score_pairs([(0, 0)]), None)
    output = summarize_run(tmp_path / "run", capsys, scores, parent=parent)
    assert "Added:    1 class: 'rye'\nRemoved:  2 classes: 'oat', 'a\\nb'" in output


def test_training_summary_says_that_there_is_no_score(tmp_path, capsys):
    output = summarize_run(tmp_path / "run", capsys, RunScores(None, None))
    assert output.startswith("No score")
    assert "%" not in output


def test_training_summary_names_both_splits_and_the_folds(tmp_path, capsys):
    rng = np.random.default_rng(0)
    scores = RunScores(*(compute_scores(simulate_multi_label(rng, count)) for count in (60, 70)))
    output = summarize_run(tmp_path / "run", capsys, scores, folds=5)
    for expected in ("of 70 test photos", "on 60 validation photos", "5-fold"):
        assert expected in output
