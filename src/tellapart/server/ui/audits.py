"""Run `audit` on a project's labels, and keep its latest findings by image id."""

import os
from itertools import count
from typing import Any

from tellapart.runs.directory import read_json, write_json
from tellapart.server.ui.jobs import Job, JobManager, JobState
from tellapart.server.ui.project import Project
from tellapart.server.ui.rounds import write_snapshot
from tellapart.utils.text import format_command

AUDITS_DIRECTORY = "audits"
_FINDINGS_FILE = "findings.json"


def read_findings(project: Project) -> dict[str, Any] | None:
    path = project.directory / AUDITS_DIRECTORY / _FINDINGS_FILE
    return read_json(path) if path.exists() else None


def start_audit(project: Project, jobs: JobManager) -> None:
    directory = project.directory / AUDITS_DIRECTORY
    state = project.state
    with jobs.lock:
        jobs.check_idle("audit")
        table_paths = (directory / f"audit-{number}.csv" for number in count(1))
        table_path = next(path for path in table_paths if not path.exists())
        output_directory = table_path.with_suffix("")
        write_snapshot(state, table_path)

        def save_findings(job: Job, job_state: JobState) -> None:
            if job_state != "finished":
                return
            entries_by_path = {
                os.path.realpath(project.get_image_path(entry)): entry
                for entry in state.entries.values()
            }

            def find_id(path: str) -> str:
                return entries_by_path[os.path.realpath(path)].id

            suspects = []
            for suspect in job.result["suspect_labels"]:
                entry = entries_by_path[os.path.realpath(suspect["path"])]
                suggested = suspect["suggested"]
                suspects.append(
                    {
                        "id": entry.id,
                        "labels": entry.labels,
                        "predicted": [suggested] if isinstance(suggested, str) else suggested,
                        "confidence": suspect["confidence"],
                    }
                )
            findings = {
                "image_count": job.result["judged"],
                "suspects": suspects,
                "duplicates": [list(map(find_id, paths)) for paths in job.result["duplicates"]],
                "command": format_command("audit", table_path),
            }
            write_json(directory / _FINDINGS_FILE, findings)

        arguments = {"data": str(table_path), "out": str(output_directory)}
        jobs.start_job("audit", arguments, save_findings)
