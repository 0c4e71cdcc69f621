"""Running commands with their tasks in the long-lived framework processes, which saves starting each worker."""

import importlib
import json
import os
import traceback

import pytest

from harness.errors import InputError, TwinbenchError, Unavailable
from harness.workers.launcher import Launcher
from harness.workers.task_loop import Context
from harness.workers.worker import WorkerFailure
from tests.frameworks import backend, call_in


def run_task(framework, task, arguments, messages, fault, folder):
    module, _, function = task.partition(":")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("harness.porting.tasks._LATENCY_S", 0)
        if framework == "tf":  # it would unload the twins from this shared process
            patch.setattr("models_tf.convert.tasks.use_only_the_layers_beside", lambda path: None)
            patch.setattr("models_tf.convert.model_file.use_only_the_layers_beside", lambda path: None)
        if fault:
            fault(patch, framework, function)
        context = Context(framework, framework and backend(framework), lambda event: None, iter(messages).__next__)
        try:
            return {
                "answer": json.loads(
                    json.dumps(getattr(importlib.import_module(module), function)(context, **arguments))
                )
            }
        except Exception as error:
            known = isinstance(error, TwinbenchError)
            return {
                "status": {InputError: "input", Unavailable: "unavailable"}.get(type(error), "failed"),
                "reason": str(error) if known else traceback.format_exc(-3),
            }


def known_ops():
    import models_tf.convert.build

    return sorted(models_tf.convert.node_builder.OPS)


class PooledWorker:
    """The task runs when its answer is asked for, with the messages that have been sent by then."""

    def __init__(self, framework, task, arguments, fault):
        self.framework, self.task, self.arguments, self.fault = framework, task, arguments, fault
        self.messages, self.found = [], {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def send(self, message):
        self.messages.append(json.loads(json.dumps(message)))

    def receive(self, deadline=None):
        if not self.messages and self.task.endswith(
            ("convert.tasks:capture", "convert.tasks:write_files", "generated_twin:describe")
        ):
            return {"ops": call_in("tf", known_ops)}
        arguments = (
            self.framework,
            self.task,
            json.loads(json.dumps(self.arguments)),
            self.messages,
            self.fault,
            os.getcwd(),
        )
        event = call_in(self.framework, run_task, *arguments) if self.framework else run_task(*arguments)
        if "answer" not in event:
            raise WorkerFailure(event["status"], event["reason"])
        return event


def use_pools(monkeypatch, fault=None):
    """`fault` takes a MonkeyPatch, the framework and the task's name, and plants something in the task's process."""
    monkeypatch.setattr(
        Launcher,
        "start",
        lambda _, framework, task, arguments, cache=None: PooledWorker(framework, task, arguments, fault),
    )
