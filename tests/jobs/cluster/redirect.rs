//! Programs that were built for another MPI library load Partita, or stop.

use std::process::Command;

use crate::support::{Outcome, build_library, run, scratch};

/// `other SONAME` makes a stand-in for another MPI library in `other/`. `build FILE FLAGS...` links a program or a
/// library whose `DT_RPATH` leads there, and which prints the name of the MPI library that it gets.
const TOOLS: &str = r#"
    mkdir other
    other() {
        cc -shared -fPIC -Wl,-soname,$1 -o other/$1 -x c - <<<'void PMPI_Comm_rank(void) {}
            int MPI_Get_library_version(char *text, int *length) { __builtin_strcpy(text, "Other"); return 0; }'
    }
    echo '#include <stdio.h>
        int MPI_Get_library_version(char *, int *);
        int main(void) { static char text[8192]; int length; MPI_Get_library_version(text, &length);
            printf("%.7s\n", text); return 0; }' >ask.c
    build() { cc ask.c -fPIC -Lother -Wl,--no-as-needed,--disable-new-dtags,-rpath,$PWD/other -o "$@"; }"#;

/// Opens each argument, and calls the `main` of the last.
const OPENER: &str = r#"cc -o opener -x c - -ldl <<<'#include <dlfcn.h>
    int main(int count, char **names) { void *library = 0;
        while (*++names) if (!(library = dlopen(*names, RTLD_NOW))) return 9;
        return ((int (*)(void))dlsym(library, "main"))(); }'"#;

fn shell(script: &str) -> Outcome {
    build_library();
    let (folder, script) = (scratch(), format!("{TOOLS}\n{script}"));
    run(Command::new("bash").args(["-ec", &script]).env("PARTITA", env!("CARGO_BIN_EXE_partita")).current_dir(&folder))
}

#[test]
fn a_run_path_does_not_keep_a_program_on_its_own_library() {
    let script = "for name in libmpi_abi.so.1 libmpi.so.12 libmpich.so.12 libmpi.so.40; do
        other $name; build program -l:$name
        echo $(./program; $PARTITA run -n 2 ./program; $PARTITA exec sh -c ./program)
    done";
    assert_eq!(shell(script).assert_success().stdout, "Other Partita Partita Partita\n".repeat(4));
}

#[test]
fn a_library_that_is_opened_later_is_replaced_by_any_of_its_names() {
    let script = format!(
        "{OPENER}; other libmpi.so.40; build module.so -shared -l:libmpi.so.40
        ln -s libmpi.so.40 other/libmpi.so; cp other/libmpi.so.40 other/libmpi.so.40.30.4
        for first in '' libmpi.so.40 libmpi.so $PWD/other/libmpi.so{{,.40,.40.30.4}}; do
            LD_LIBRARY_PATH=other $PARTITA run -n 1 ./opener $first ./module.so
        done"
    );
    assert_eq!(shell(&script).assert_success().stdout, "Partita\n".repeat(6));
}

#[test]
fn a_process_on_another_library_or_on_two_stops() {
    let two = "other libmpi.so.12; other libmpi.so.40; build module.so -shared -l:libmpi.so.40";
    for (script, message) in [
        (
            "other libvendor.so.3; build program -l:libvendor.so.3",
            "libvendor.so.3 is an MPI library that Partita cannot",
        ),
        (
            "build program -x c - <<<'void PMPI_Comm_rank(void) {} void MPI_Get_library_version(void) {}'",
            "linked into it",
        ),
        (
            &format!("{two}; build program -l:libmpi.so.12 ./module.so"),
            "is built for MPICH, and ./module.so for Open MPI",
        ),
        (&format!("{two}; {OPENER}; ln -s opener program"), "is built for MPICH, and ./module.so for Open MPI"),
    ] {
        let outcome = shell(&format!("{script}\n$PARTITA run -n 2 ./program libmpi.so.12 ./module.so"));
        assert_eq!(outcome.assert_failure(message).stdout, "", "{outcome}");
    }
}

#[test]
fn other_programs_get_no_mpi_library_and_all_their_thread_local_storage() {
    let script = r#"
        cc -shared -fPIC -o libbig.so -x c - <<<'__thread char big[300000] = {7};'
        cc -o program -x c - -x none ./libbig.so <<<'#include <stdio.h>
            extern __thread char big[]; int main(int count, char **words) { printf("%d %s %s\n", big[0], words[0], words[1]); }'
        $PARTITA run -n 1 sh -c './program "a b"; ! grep libmpi /proc/self/maps'"#;
    let outcome = shell(script);
    assert_eq!((&*outcome.assert_success().stdout, &*outcome.stderr), ("7 ./program a b\n", ""));
}
