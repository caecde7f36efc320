//! The compiler, the cache, and what a kernel must not do to its host.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use bedplate_base::error::ErrorKind;

use super::*;

fn filling_with(number: u32) -> String {
    format!(
        "kernel void main(device uint* out [[buffer(0)]], uint i [[thread_position_in_grid]]) {{
            out[i] = {number};
        }}"
    )
}

fn assert_fills(program: &NativeProgram, number: u32, groups: u32, threads: u32) {
    let count = (groups * threads) as usize;
    let found = run(
        program,
        &[vec![0; 4 * count + 32]],
        [groups, 1, 1],
        [threads, 1, 1],
    );
    assert_eq!(words(&found[0]), [vec![number; count], vec![0; 8]].concat());
}

/// A script that stands for the compiler: it adds its source to `log`, runs `first`, then the real
/// one.
struct Wrapper {
    folder: TempDir,
}

impl Wrapper {
    fn new(first: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let script = format!(
            "#!/bin/sh\ncd \"$(dirname \"$0\")\"\n\
             for each; do case $each in *.cpp) cat \"$each\" >> log;; esac; done\n\
             {first}\nexec g++ \"$@\"\n"
        );
        // Copied by another process: a child forked by another test could hold our file open for
        // writing, and then it could not be run.
        let (text, program) = (folder.path().join("text"), folder.path().join("compiler"));
        fs::write(&text, script).unwrap();
        assert!(
            Command::new("cp")
                .arg(&text)
                .arg(&program)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder }
    }

    fn compiler(&self) -> Compiler {
        Compiler::find(self.folder.path().join("compiler").as_os_str()).unwrap()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn kernels_built(&self) -> usize {
        self.log().matches("\nKERNEL {").count()
    }
}

fn entries(native: &Native) -> Vec<PathBuf> {
    fs::read_dir(native.folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn launches_of_many_sizes_share_two_builds_and_a_new_device_makes_none() {
    let wrapper = Wrapper::new("");
    let native = Native::with(vec![wrapper.compiler()]);
    let again = NativeDevice::with(&cache_in(&native.folder), vec![wrapper.compiler()]).unwrap();
    for device in [&native.device, &again] {
        let program = load(device, &filling_with(5));
        program.prepare().unwrap();
        for (groups, threads) in [(1, 8), (1000, 256), (3, 1024), (7, 100), (2, 33), (1, 1023)] {
            assert_fills(&program, 5, groups, threads);
        }
        assert_eq!(wrapper.kernels_built(), 2);
    }
    assert_eq!(wrapper.log().matches("bedplate_compiler").count(), 1);
}

#[test]
fn another_compiler_or_cpu_has_entries_of_its_own() {
    let wrappers = [Wrapper::new(""), Wrapper::new("")];
    let native = Native::with(vec![wrappers[0].compiler()]);
    NativeDevice::with(&cache_in(&native.folder), vec![wrappers[1].compiler()]).unwrap();
    assert_eq!(entries(&native).len(), 2);
    for cpu in [Cpu::Baseline, Cpu::detect()] {
        let mut compiler = wrappers[0].compiler();
        compiler.cpu = cpu;
        NativeDevice::with(&cache_in(&native.folder), vec![compiler]).unwrap();
    }
    assert_eq!(
        entries(&native).len(),
        if Cpu::detect() == Cpu::Baseline { 2 } else { 3 }
    );
}

#[test]
fn a_compiler_is_ended_when_a_program_that_it_started_takes_too_much_memory() {
    let doubling = "x=1; while [ ${#x} -lt 30000000 ]; do x=$x$x; done; while :; do :; done";
    let wrapper = Wrapper::new(&format!("({doubling})"));
    let mut compiler = wrapper.compiler();
    (compiler.limits.memory_mib, compiler.limits.time) = (16, Duration::from_secs(60));
    let folder = TempDir::new().unwrap();
    let failure = NativeDevice::with(&cache_in(&folder), vec![compiler])
        .err()
        .unwrap();
    assert_eq!(failure.kind(), ErrorKind::LimitExceeded);
    assert!(failure.message().contains("16 MiB; use the checked device"));
}

#[test]
fn a_damaged_entry_is_built_again() {
    let native = Native::new();
    let probe = entries(&native).remove(0);
    assert_fills(&load(&native.device, &filling_with(6)), 6, 1, 8);
    let entry = entries(&native)
        .into_iter()
        .find(|entry| *entry != probe)
        .unwrap();
    let intact = fs::read(&entry).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [
        Vec::new(),
        intact[..intact.len() / 2].to_vec(),
        flipped,
        fs::read(&probe).unwrap(),
    ] {
        fs::remove_file(&entry).unwrap();
        fs::write(&entry, &damaged).unwrap();
        assert_fills(&load(&native.device, &filling_with(6)), 6, 1, 8);
        assert_ne!(fs::read(&entry).unwrap(), damaged);
    }
    fs::remove_dir_all(native.folder.path()).unwrap();
    assert_fills(&load(&native.device, &filling_with(6)), 6, 1, 8);
}

fn set_age(path: &Path, hours: u64) {
    let then = SystemTime::now() - Duration::from_secs(hours * 3600);
    File::open(path).unwrap().set_modified(then).unwrap();
}

#[test]
fn a_build_evicts_what_has_gone_unused_for_longest() {
    let native = Native::new();
    let [probe] = entries(&native).try_into().unwrap();
    assert_fills(&load(&native.device, &filling_with(1)), 1, 1, 8);
    let used = entries(&native).into_iter().find(|entry| *entry != probe);
    let used = used.unwrap();
    set_age(&probe, 100);
    set_age(&used, 100);

    // The files are holes, and the limit has room for two.
    let plant = |name: &str, hours| {
        let path = native.folder.path().join(name);
        match name.contains('.') {
            true => File::create(&path).unwrap().set_len(100 << 20).unwrap(),
            false => fs::create_dir(&path).unwrap(),
        }
        set_age(&path, hours);
        path
    };
    let entry = |hours: u64, extension| plant(&format!("{hours:032x}.{extension}"), hours);
    let kept = [
        used,
        entry(1, "so"),
        entry(2, "cpp"),
        plant("building-1-1", 1),
        plant("building-plans", 200),
        plant("mine.so", 200),
    ];
    let evicted = [
        probe,
        entry(3, "so"),
        entry(4, "cpp"),
        plant("building-1-2", 25),
    ];
    assert_fills(&load(&native.device, &filling_with(1)), 1, 1, 8);
    assert_eq!(entries(&native).len(), kept.len() + evicted.len());

    assert_fills(&load(&native.device, &filling_with(2)), 2, 1, 8);
    assert!(kept.iter().all(|path| path.exists()));
    assert!(evicted.iter().all(|path| !path.exists()));
    assert_eq!(entries(&native).len(), kept.len() + 1);
}

#[test]
fn kernels_load_and_run_while_every_entry_is_being_evicted() {
    let native = Native::new();
    let is_done = AtomicBool::new(false);
    let found = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                cache_in(&native.folder).shrink_to(0);
            }
        });
        let launcher = scope.spawn(|| {
            let programs = [3; 4].map(|number| load(&native.device, &filling_with(number)));
            for program in programs.iter().chain(&programs) {
                assert_fills(program, 3, 1, 8);
            }
        });
        let found = launcher.join();
        is_done.store(true, Ordering::Relaxed);
        found
    });
    found.unwrap();
}

#[test]
fn different_kernels_build_at_once_and_the_same_one_once() {
    // No compiler goes on until three have started, so builds in turn would fail.
    let wrapper = Wrapper::new(
        "tries=0
         while grep -q '^KERNEL {' log && [ $(grep -o 'KERNEL {' log | wc -l) -lt 3 ]; do
           tries=$((tries + 1)); [ $tries -lt 1200 ] || exit 1; sleep 0.1
         done",
    );
    let native = Native::with(vec![wrapper.compiler()]);
    let programs = [0, 1, 2].map(|number| (number, load(&native.device, &filling_with(number))));
    thread::scope(|scope| {
        for (number, program) in programs.iter().cycle().take(9) {
            scope.spawn(move || assert_fills(program, *number, 2, 16));
        }
    });
    assert_eq!(entries(&native).len(), 4);
    assert_eq!(wrapper.log().matches("KERNEL {").count(), 3);
}

#[test]
fn a_compiler_that_fails_is_named_and_quoted_and_the_next_is_tried() {
    let broken = Wrapper::new("echo 'out of order' >&2; exit 3");
    let folder = TempDir::new().unwrap();
    let error = NativeDevice::with(&cache_in(&folder), vec![broken.compiler()])
        .err()
        .unwrap();
    assert_eq!(error.kind(), ErrorKind::Compile);
    for part in [
        "/compiler failed",
        "exit status: 3",
        "BEDPLATE_CXX",
        "out of order",
    ] {
        assert!(error.message().contains(part), "{error}");
    }
    let working = Wrapper::new("");
    Native::with(vec![broken.compiler(), working.compiler()]);
    assert!(working.log().contains("bedplate_compiler"));

    let old = Wrapper::new("set -- -U__GNUC__ -D__GNUC__=11 \"$@\"");
    let error = NativeDevice::with(&cache_in(&folder), vec![old.compiler()])
        .err()
        .unwrap();
    assert!(error.message().contains("too old"), "{error}");
    let error = NativeDevice::with(&cache_in(&folder), Vec::new())
        .err()
        .unwrap();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn no_compiler_gets_a_pipe_that_a_forked_child_could_keep_open() {
    let wrapper = Wrapper::new(
        "for stream in /dev/stdin /dev/stdout /dev/stderr; do [ ! -p $stream ] || exit 1; done",
    );
    let native = Native::with(vec![wrapper.compiler()]);
    assert_fills(&load(&native.device, &filling_with(7)), 7, 1, 8);
}

#[test]
fn no_text_of_the_source_reaches_the_compiler() {
    let source = "// telltale\nconstant uint telltale_table[2] = {3, 4};
        uint telltale_helper(uint telltale_value) { return telltale_table[telltale_value % 2]; }
        kernel void main(device uint* telltale_out [[buffer(0)]], uint telltale_i [[thread_position_in_grid]]) {
            threadgroup uint telltale_shared[8];
            telltale_shared[telltale_i] = telltale_helper(telltale_i);
            telltale_out[telltale_i] = telltale_shared[telltale_i];
        }";
    let wrapper = Wrapper::new("echo \"$@\" >> log");
    let native = Native::with(vec![wrapper.compiler()]);
    let found = run(
        &load(&native.device, source),
        &[vec![0; 32]],
        [1; 3],
        [8, 1, 1],
    );
    assert_eq!(words(&found[0]), [3, 4].repeat(4));
    assert_eq!(wrapper.kernels_built(), 1);
    assert!(!wrapper.log().contains("telltale"));
}

#[test]
fn large_private_arrays_and_deep_nesting_need_no_stack() {
    const DEPTH: usize = 100;
    let source = format!(
        "kernel void main(device uint* out [[buffer(0)]], uint i [[thread_position_in_grid]]) {{
            uint large[60000];
            for (uint k = 0; k < 60000; ++k) large[k] = k + i;
            threadgroup_barrier(mem_flags::mem_none);
            {} out[i] = large[59999 - i];
        }}",
        (0..DEPTH)
            .map(|level| format!("if (large[{level}] > i + {level} - 1 || i == 0) "))
            .collect::<String>()
    );
    let native = Native::new();
    let on_a_small_stack = || {
        run(
            &load(&native.device, &source),
            &[vec![0; 64]],
            [1; 3],
            [16, 1, 1],
        )
    };
    let found = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(64 << 10);
        builder
            .spawn_scoped(scope, on_a_small_stack)
            .unwrap()
            .join()
            .unwrap()
    });
    assert_eq!(words(&found[0]), [59999; 16]);
}

#[test]
fn a_slot_that_is_not_bound_is_refused() {
    let program = load(&Native::new().device, &filling_with(1));
    let error = launch(
        &program,
        &Launch {
            buffers: &[],
            scalars: &[],
            groups: [1; 3],
            threads: [8, 1, 1],
        },
    );
    assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[cfg(target_os = "linux")]
#[test]
fn code_that_needs_more_of_a_loader_is_refused_by_name() {
    for (addition, reason) in [
        ("int count = 1;", "a .data section"),
        ("int count;", "a .bss section"),
        (
            "__attribute__((constructor)) void f() { asm(\"\"); }",
            "a .init_array section",
        ),
        (
            "extern \"C\" int getpid(); int f() { return getpid(); }",
            "it uses getpid",
        ),
    ] {
        let wrapper = Wrapper::new(&format!(
            "echo '{addition}' > more.cc; set -- more.cc \"$@\""
        ));
        let folder = TempDir::new().unwrap();
        let opened = NativeDevice::with(&cache_in(&folder), vec![wrapper.compiler()]);
        let error = opened.err().unwrap();
        assert!(error.message().contains(reason), "{error}");
    }
}

#[test]
fn addresses_inside_a_library_are_filled_in() {
    let addition = "static const char own[] = \"relative\"; extern const char shared[] = \"named\";
        static const char *const texts[] = {own, shared};";
    for (index, text) in ["relative", "named"].iter().enumerate() {
        let wrapper = Wrapper::new(&format!(
            "for each; do case $each in *.cpp) echo '{addition}
                 extern \"C\" const char *bedplate_compiler() {{
                     int at = {index}; asm(\"\" : \"+r\"(at)); return texts[at];
                 }}' > \"$each\";; esac; done"
        ));
        let native = Native::with(vec![wrapper.compiler()]);
        assert!(native.device.description().starts_with(text));
    }
}
