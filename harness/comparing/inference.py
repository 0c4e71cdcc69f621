"""The subject of `--inference`: one model, or two hand-written ones, and the files that a port makes."""

import dataclasses

from harness.comparing.answer_check import AnswerCheck
from harness.comparing.parity_checks import Decided
from harness.comparing.request import Request
from harness.comparing.served_source import ServedSource, saved_inputs
from harness.comparing.sides import Side, arms_of_sides
from harness.comparing.subject import Subject
from harness.errors import InputError
from harness.frameworks import FRAMEWORKS, other_framework
from harness.model.axis_orders import moved_inputs
from harness.model.inference_job import FAMILY, ServedModel
from harness.model.model_match import MatchModel, SurveyModel
from harness.model.sources import source_to_serve
from harness.model.workspace import Workspace
from harness.results.records import Parity
from harness.workloads.arms import choose_arms
from harness.workloads.contract import CONVERTING


def one_model(request: Request, workspace: Workspace) -> Subject:
    """Return a model in both frameworks, against each other and against its ported files."""
    _check_options(request)
    arms = choose_arms(FAMILY, request.arms, request.device)
    for framework in FRAMEWORKS:
        workspace.launcher.preload(framework, [CONVERTING])
    source = source_to_serve(request.workload, request.framework, request.job_request(), workspace)
    served = ServedSource.of(source, request, workspace)
    caveat = ""
    other = other_framework(source.framework)
    if any(arm.framework == other for arm in arms) and workspace.is_installed(other):
        source.convert(workspace, served.interface, cautious=False)
        caveat = source.twin_caveat
    check = AnswerCheck({arm.id: served.expected for arm in arms}, workspace)
    file_jobs = served.file_jobs(arms, check)
    workspace.end_workers()
    return Subject(served.job, arms, check, file_jobs, caveat=caveat)


def two_models(sides: tuple[Side, Side], request: Request, workspace: Workspace) -> Subject:
    """Return two hand-written models with A's weights, and the files that are ported from A."""
    _check_options(request)
    first, second = sides
    arms = arms_of_sides(sides, FAMILY, request)
    served = ServedSource.of(first.source, request, first.workspace)
    folders = first.workspace.folder, second.workspace.folder
    match = second.call(MatchModel(second.source, first.call(SurveyModel(first.source)), folders))
    described = {"against": str(second.source)}
    if match.differences:
        jobs = {"A": served.job, "B": ServedSource.of(second.source, request, second.workspace).job}
        arms = [arm for arm in arms if arm.framework in FRAMEWORKS]
        decided = Decided(Parity(differences=match.differences), request.allow_different, workspace)
        return Subject(served.job, arms, decided, {arm.id: jobs[arm.side] for arm in arms}, described)

    example = second.source.describe(second.workspace, ()).example
    inputs = [moved_inputs(x, match.input_moves, example) for x in served.job.inputs.read()]
    aligned = dataclasses.replace(second.source, alignment=match.second.alignment)
    jobs = {
        "A": dataclasses.replace(served.job, workload=ServedModel(first.source, match.first.layer_names)),
        "B": dataclasses.replace(
            served.job, workload=ServedModel(aligned, match.second.layer_names), inputs=saved_inputs(inputs, folders[1])
        ),
    }
    forms = match.first.output_forms, match.second.output_forms
    expected = {"A": served.expected, "B": dataclasses.replace(served.expected, forms=forms, is_named=False)}
    check = AnswerCheck({arm.id: expected[arm.side] for arm in arms}, workspace, match.aligned, request.allow_different)
    own_jobs = {arm.id: jobs[arm.side] for arm in arms} | served.file_jobs(arms, check)
    return Subject(jobs["A"], arms, check, own_jobs, described)


def _check_options(request: Request) -> None:
    if request.loss or request.target_loss is not None:
        raise InputError("--inference trains nothing, so leave out --loss and --target-loss.")
    if request.precision == "bf16":
        raise InputError("--inference has no bf16. For smaller numbers, add tflite:float16 or tflite:int8 to --arms.")
