"""Java's class-data archive, which halves Spark's start-up. The first server lists the classes that go in it."""

import fcntl
import hashlib
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import platformdirs

_KEPT = 3  # installations; an archive takes about 200 MB
_ANSWERED = "org/apache/arrow/vector/VectorSchemaRoot"  # loaded once a query has given rows


class ClassArchive:
    def __init__(self, java_home: Path, spark_home: Path, listing: Path) -> None:
        self._java, self._listing = java_home / "bin/java", listing
        # Java uses an archive only if its class path starts with the archive's. This is spark-submit's.
        jars = spark_home / "jars"
        conf = os.environ.get("SPARK_CONF_DIR", spark_home / "conf")
        self._class_path = os.pathsep.join(map(str, [conf, *jars.glob("slf4j-api-*.jar"), jars / "*"]))
        facts = (self._java, self._java.stat().st_mtime_ns, self._class_path, jars.stat().st_mtime_ns)
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
        self._path = platformdirs.user_cache_path("nbflow") / "spark" / f"{name}.jsa"
        self._wanted = not self._path.exists()

    def options(self) -> list[str]:
        if self._wanted:
            return [f"-XX:DumpLoadedClassList={self._listing}"]
        return [f"-XX:SharedArchiveFile={self._path}"] if self._path.stat().st_size else []

    def build(self) -> None:
        """Builds the archive once, in the background. Failures are ignored, since Spark works without one."""
        if self._wanted:
            with suppress(OSError):
                classes = self._listing.read_text(errors="replace").rpartition("\n")[0]  # Java may be in mid-line
                if _ANSWERED in classes:
                    self._wanted = False
                    threading.Thread(target=self._dump, args=[classes]).start()

    def _dump(self, classes: str) -> None:
        folder = self._path.parent
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self._path.exists():
                    return
                listing, draft = folder / "classes", folder / "draft"
                listing.write_text(classes + "\n")
                dump = ["-Xshare:dump", f"-XX:SharedClassListFile={listing}", f"-XX:SharedArchiveFile={draft}"]
                command = ["nice", "-n", "19", str(self._java), *dump, "-cp", self._class_path]
                status = subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode
                if status == 0:
                    draft.replace(self._path)
                elif status == 1:  # this Java can't, as opposed to being interrupted: don't try again
                    self._path.touch()
                draft.unlink(missing_ok=True)
                listing.unlink()
                for old in sorted(folder.glob("*.jsa"), key=os.path.getmtime)[:-_KEPT]:
                    old.unlink()
