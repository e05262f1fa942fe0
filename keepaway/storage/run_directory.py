"""Writes the run directory, which is the authoritative record of a run. See `docs/formats.md`."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from keepaway.errors import InputError
from keepaway.scores import MetricUnits
from keepaway.settings.common import BaseTrainingSettings
from keepaway.settings.keys import flatten_keys
from keepaway.settings.unused import find_unused_keys
from keepaway.storage import inputs, run_record
from keepaway.storage.archives import ArchiveFormat, translate_format_errors
from keepaway.storage.directories import encode_json, lock_output_directory, write_csv
from keepaway.storage.files import write_atomically, write_files_in_order
from keepaway.storage.inputs import Fingerprint, RunInputs
from keepaway.storage.policy_file import POLICY_NAME, read_inputs
from keepaway.storage.run_record import MetricPoint, RunRecord

# The limits on search size keep a checkpoint under half of `max_gibibytes`.
CHECKPOINT_FORMAT = ArchiveFormat("checkpoint", version=1, max_gibibytes=16)
CHECKPOINT_NAME = "checkpoint.npz"

# Stored names, in the order of the fields of `MetricPoint`.
_POINT_CHECKPOINT_KEYS = ("points.cost", "points.curve", "points.score", "points.wall_s")
_BUDGET_CHECKPOINT_KEY = "at.budget"  # Written by the trainer, in steps.


class RunDirectory:
    """The files of one run, and the check that they belong to the requested settings.

    While a finished run is extended, its result, policy and settings files are unchanged.
    An unfinished run resumes only with the `simulator_version` that it started with.
    """

    def __init__(
        self,
        path: Path,
        settings: BaseTrainingSettings,
        units: MetricUnits,
        digests: Mapping[str, str],
        fingerprints: Mapping[str, Fingerprint],
        opponent: str | None,
        simulator_version: int,
    ) -> None:
        self.path = path.absolute()
        self._units = units
        self._opponent = opponent
        self._simulator_version = simulator_version
        self._settings = settings.model_dump(mode="json")
        self._defaults = settings.model_validate({}).model_dump(mode="json")
        self._unused_keys = find_unused_keys(settings)
        self._budget_key = f"budget.{units.cost}"
        self._inputs = RunInputs(flatten_keys(self._settings), digests, fingerprints)

    def load_finished_result(self) -> dict[str, Any] | None:
        """Return the stored result if the requested run has finished, or else None.

        Raises:
            InputError: The directory contains a run that these settings cannot resume.
        """
        if run_record.detect_directory_type(self.path) is None:
            return None
        record = run_record.read_run_record(self.path)
        if not record.settings:  # The run was interrupted before it wrote its settings.
            return None
        budget_key = self._budget_key
        budget = self._inputs.settings[budget_key]
        stored_budget = record.settings.get(budget_key, 0)
        spent = record.points[-1].cost if record.points else 0
        # A Gymnasium run may exceed its budget, so the cost bounds only a lowered budget.
        is_finished = self.has_result and (
            min(record.result_cost, stored_budget) <= budget <= stored_budget
            or budget_key in self._unused_keys
        )
        changes = self._find_changes(record)
        if not is_finished and record.points and not changes:
            # This read also rejects a missing or corrupt checkpoint before any work starts.
            state, _ = self.read_checkpoint()
            last_budget = state[_BUDGET_CHECKPOINT_KEY].item() / self._units.steps_per_unit
            if budget < min(spent, last_budget):
                changes.append(f"{budget_key} was {last_budget:.10g} and is now {budget:.10g}")
        version = record.metadata.get("simulator_version")
        if not is_finished and version != self._simulator_version:
            changes.append(f"simulator_version was {version} and is now {self._simulator_version}")
        if changes:
            raise InputError(
                f"{self.path} contains a different run: {'; '.join(changes)}."
                f" Only {budget_key} may change, and it must be at least the {spent:g} spent;"
                " otherwise use a new directory"
            )
        return record.result if is_finished else None

    @contextlib.contextmanager
    def acquire_lock(self, recipe: str, device: str) -> Iterator[None]:
        """Hold the write lock, and store the settings unless the run already has a result."""
        version = self._simulator_version
        metadata = {"recipe": recipe, "simulator_version": version, "device": device}
        with lock_output_directory(self.path, run_record.RUN, metadata):
            record = run_record.read_run_record(self.path)
            self._warn_of_unverified_inputs(record)
            if self.load_finished_result() is None:  # Checked again, under the lock.
                if (first_device := record.metadata.get("device", "cpu")) != device:
                    warnings.warn(
                        f"{self.path} started with device={first_device}, so its episodes will"
                        f" differ with device={device}",
                        stacklevel=1,
                    )
                if not self.has_result:
                    write_files_in_order(self.path, self._encode_metadata_files())
            yield

    @property
    def has_result(self) -> bool:
        return (self.path / run_record.RESULT_NAME).exists() and (self.path / POLICY_NAME).exists()

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT_NAME).exists()

    def read_checkpoint(self) -> tuple[dict[str, Any], list[MetricPoint]]:
        """Return the checkpoint's arrays by key, and the learning curve points among them."""
        path, _, arrays = CHECKPOINT_FORMAT.read_archive(self.path / CHECKPOINT_NAME)
        with translate_format_errors(path):
            columns = (arrays[key].tolist() for key in _POINT_CHECKPOINT_KEYS)
            return arrays, [MetricPoint(*row) for row in zip(*columns, strict=True)]

    def write_checkpoint(self, state: Mapping[str, Any], points: Sequence[MetricPoint]) -> None:
        """Write the checkpoint and then `metrics.csv`.

        In this order, the CSV never has a point that a resumed run would repeat.
        """
        columns = map(np.array, zip(*points, strict=True))
        arrays = {**state, **dict(zip(_POINT_CHECKPOINT_KEYS, columns, strict=True))}
        self.write_file(CHECKPOINT_NAME, CHECKPOINT_FORMAT.encode_archive({}, arrays))
        header = [self._units.cost, "curve", self._units.score, "wall_s"]
        rows: list[Sequence[object]] = [header, *points]
        if self._opponent is not None:
            rows = [[*header, "opponent"], *([*point, self._opponent] for point in points)]
        write_csv(self.path / run_record.METRICS_NAME, rows)

    def write_result(self, result: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Write `files`, the `result` that describes them, and last the settings that gave it."""
        contents = {**files, run_record.RESULT_NAME: encode_json(result)}
        write_files_in_order(self.path, contents | self._encode_metadata_files())

    def write_file(self, relative_path: str | Path, content: bytes) -> None:
        write_atomically(self.path / relative_path, content)

    def _encode_metadata_files(self) -> dict[str, bytes]:
        """Return the content of the marker file and the settings file, by file name."""
        metadata = run_record.read_run_record(self.path).metadata
        fingerprints = {key: {**value} for key, value in (self._inputs.fingerprints or {}).items()}
        # Keep the components that the user has marked as volatile in the stored file.
        for key, stored in (metadata.get("fingerprints") or {}).items():
            volatile = {name: value for name, value in stored.items() if value == inputs.VOLATILE}
            fingerprints.get(key, {}).update(volatile)
        metadata |= {
            "location": str(self.path),
            "opponent": self._opponent,
            "digests": self._inputs.digests,
            "fingerprints": fingerprints,
        }
        return {
            run_record.get_marker_path(self.path, run_record.RUN).name: encode_json(metadata),
            run_record.SETTINGS_NAME: tomli_w.dumps(self._settings).encode(),
        }

    def _find_changes(self, record: RunRecord) -> list[str]:
        """Describe each difference from the stored run that has an effect, except the budget."""
        # A key that was added after the directory was written counts as its default.
        old = read_inputs(record)._replace(settings=flatten_keys(self._defaults) | record.settings)
        new = self._inputs
        ignored_keys = {self._budget_key, *self._unused_keys}
        changes = [
            f"{key} was {old_value!r} and is now {new_value!r}"
            for key in {**old.settings, **new.settings}
            if (old_value := old.settings.get(key)) != (new_value := new.settings.get(key))
            and key not in ignored_keys
            and not (inputs.is_reference(key, old_value) and inputs.is_reference(key, new_value))
        ]
        return changes or [
            f"{key} refers to changed content ({', '.join(details)})"
            for key in {**new.digests, **(new.fingerprints or {})}
            if (details := inputs.find_input_changes(old, new, key))
        ]

    def _warn_of_unverified_inputs(self, record: RunRecord) -> None:
        old = read_inputs(record)
        if old.fingerprints is not None or not record.settings:
            return
        for key, fingerprint in (self._inputs.fingerprints or {}).items():
            has_code = any(component.startswith(inputs.CODE) for component in fingerprint)
            if has_code and key not in old.cached_fingerprints:
                warnings.warn(
                    f"{self.path} is from keepaway 0.1.0, which did not record the values that"
                    f" {key} reads, so they cannot be verified",
                    stacklevel=1,
                )
