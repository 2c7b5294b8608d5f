"""The metadata hook that derives the runtime distribution from the main pyproject.toml."""

import tomllib
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class RuntimeMetadataHook(MetadataHookInterface):
    def update(self, metadata):
        """Copy the main project's metadata, without the dependencies that the config names."""
        main_path = Path(self.root).parents[1] / "pyproject.toml"
        project = tomllib.loads(main_path.read_text(encoding="utf-8"))["project"]
        for field in ("license", "requires-python", "scripts"):
            metadata[field] = project[field]
        metadata["version"] = f"{project['version']}+runtime"

        requirements = {Requirement(text).name: text for text in project["dependencies"]}
        for name in self.config["omitted"]:
            del requirements[name]
        extras = {
            extra: project["optional-dependencies"][extra]
            for extra in self.config["inherited-extras"]
        }
        for extra, names in self.config["extras"].items():
            extras[extra] = [requirements.pop(name) for name in names]
        metadata["dependencies"] = list(requirements.values())
        metadata["optional-dependencies"] = extras
