"""Plugins are sought on the library path and beside the library, and nowhere else."""

import os
import shutil
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, compile_c, run
from support.testing import ScratchTest, main

LIB = BUILD / "lib"
PROGRAM = """#include <locale.h>
#include "nccl.h"
int main(void) {
  setlocale(LC_ALL, "");
  ncclComm_t comm;
  return ncclCommInitAll(&comm, 1, 0) || ncclCommDestroy(comm);
}
"""


class Search(ScratchTest):
    def setUp(self):
        super().setUp()
        flags = [f"-I{ROOT}/include/tutti", f"-L{LIB}/tutti", "-lnccl"]
        compile_c(self.write("program.c", PROGRAM), "program", *flags)

    def place(self, source, path):
        return self.write(path, (LIB / source).read_bytes())

    def log(self, folder, **settings):
        self.place("tutti/libnccl.so.2", f"{folder}/libnccl.so.2")
        done = run("./program", LD_LIBRARY_PATH=Path(folder).resolve(), NCCL_DEBUG="INFO", **settings)
        return done.stdout + done.stderr

    def test_the_parent_of_a_copied_library_is_not_searched(self):
        for path in ("top/libnccl-tuner.so", "top/lib/libnccl-tuner.so"):
            self.place("libnccl-tuner-basic.so", path)
        for folder in ("top/x", "top/tutti"):
            self.assertNotIn("TUNER/Plugin: Using", self.log(folder))

    def test_an_installed_drop_in_finds_the_plugins_beside_libtutti(self):
        self.place("libnccl-tuner-basic.so", "lib/libnccl-tuner-basic.so")
        self.place("libtutti.so.0", "lib/libtutti.so.0")
        self.assertIn("TUNER/Plugin: Using", self.log("lib/tutti", NCCL_TUNER_PLUGIN="basic"))

    @unittest.skipUnless(os.geteuid() == 0, "root: only root can give a file away")
    def test_another_users_file_beside_the_library_is_ignored(self):
        shutil.chown(self.place("libnccl-tuner-basic.so", "lib/libnccl-tuner.so"), 12345)
        self.place("libtutti.so.0", "lib/libtutti.so.0")
        self.assertNotIn("TUNER/Plugin: Using", self.log("lib/tutti"))

    def test_a_broken_plugin_is_told_from_an_absent_one_in_any_language(self):
        self.write("x/libnccl-tuner-broken.so", "not a library\n" * 100)
        for language in ("C", "de"):
            settings = {"LANGUAGE": language, "LC_ALL": "C.UTF-8"}
            self.assertIn("it cannot be loaded", self.log("x", NCCL_TUNER_PLUGIN="broken", **settings))
            self.assertIn("there is no absent", self.log("x", NCCL_TUNER_PLUGIN="absent", **settings))


if __name__ == "__main__":
    main()
