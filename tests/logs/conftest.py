from pathlib import Path
from typing import NamedTuple

import pytest

from bdi_plugin import Store
from bdi_plugin.logs.importer import Importer
from bdi_plugin.logs.reading import Fields
from bdi_plugin.logs.summary import ImportSummary
from tests.store.logs import jsonl


class Imported(NamedTuple):
    runs: list
    summary: ImportSummary
    causes: list

    @property
    def story(self):
        return [(run.request, run.plan.to_text(), run.answer) for run in self.runs]


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("imports"))


@pytest.fixture
def load(shared_store, request):
    """Imports files, or lists of records, into a namespace of the test's own."""

    def imported(*logs, namespace="", **fields):
        paths, causes, namespace = [], [], request.node.nodeid + namespace
        for at, log in enumerate(logs):
            paths.append(log if isinstance(log, str) else f"{at}.jsonl")
            if not isinstance(log, str):
                Path(paths[-1]).write_text(jsonl(log), "utf-8")

        def report(file, line, cause):
            causes.append((line, cause))

        importer = Importer(shared_store, report, namespace, fields=Fields(**fields))
        importer.read(paths)
        return Imported(list(shared_store.runs(namespace=namespace)), importer.summary, causes)

    return imported
