//! What can stand between an owner and its browser. The expected outcomes are the second table in docs/launchers.md.

use std::fs;

use procwarden_tests::container::Container;
use procwarden_tests::script::installed;
use procwarden_tests::{Daemon, Launch, Order, Signal, chromium, isolated, paths, process, scene};

use crate::launchers::table;

const HEADING: &str = "| Through |";

/// The owner and the wrapper of a row, and the container that they need, if any.
struct Chain {
    owner: u32,
    wrapper: u32,
    _container: Option<Container>,
}

fn under_python(command: Launch) -> Chain {
    let owner =
        process::spawn(&command.behind(&["python3", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]));
    let is_below_owner = |pid: &u32| process::parent(*pid) == Some(owner);
    let wrapper = std::iter::successors(Some(chromium::main()), |pid| process::parent(*pid)).find(is_below_owner);
    Chain { owner, wrapper: wrapper.unwrap(), _container: None }
}

fn npx(browser: &str) -> Chain {
    under_python(Launch::new(["npx", "--offline", "--call", browser]))
}

fn uv(browser: &str) -> Chain {
    let run = Launch::new([installed(".venv/bin/uv").display()]).arg("run").arg("--no-project").arg("--offline");
    under_python(browser.split(' ').fold(run.env("UV_PYTHON", "/usr/bin/python3"), Launch::arg))
}

fn bwrap(browser: &str) -> Chain {
    let sandbox = ["bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--unshare-pid"];
    under_python(Launch::new(browser.split(' ')).behind(&sandbox))
}

fn unshare(browser: &str) -> Chain {
    under_python(Launch::new(browser.split(' ')).behind(&["unshare", "--fork", "--pid", "--mount-proc"]))
}

fn job(browser: &str) -> String {
    let file = paths::scratch("job").join("job.sh");
    fs::write(&file, format!("{browser} >/dev/null 2>&1 &\nwait\n")).unwrap();
    format!("sh {}", file.display())
}

fn terminal(browser: &str) -> Chain {
    scene::type_at_prompt(&["bash", "--norc"], &format!("{} &", job(browser)));
    let wrapper = process::parent(chromium::main()).unwrap();
    Chain { owner: process::parent(wrapper).unwrap(), wrapper, _container: None }
}

fn container(browser: &str) -> Chain {
    let mut container = Container::with_init();
    let jobs = format!("while :; do {}; sleep 600; done", job(browser));
    container.main.tell(&Order::Exec(Launch::new(["sh", "-c", &jobs]).argv));
    let (owner, wrapper) = (process::parent(container.main.pid).unwrap(), process::parent(chromium::main()).unwrap());
    Chain { owner, wrapper, _container: Some(container) }
}

fn check_row(name: &str, start: fn(&str) -> Chain) {
    let row = table(HEADING).find(|cells| cells[0] == name).expect("it has a row in docs/launchers.md");
    let daemon = Daemon::start();
    for (column, (kills_owner, prefix)) in [(true, ""), (false, ""), (false, "nohup ")].into_iter().enumerate() {
        let profile = format!("/tmp/puppeteer_dev_chrome_profile-{column}");
        let flags = chromium::AS_ROOT.join(" ");
        let chain =
            start(&format!("{prefix}chromium --headless {flags} --remote-debugging-port=0 --user-data-dir={profile}"));
        let browser = chromium::main();
        chromium::wait_for_a_renderer();
        process::signal(if kills_owner { chain.owner } else { chain.wrapper }, Signal::SIGKILL);
        match row[column + 1] {
            "reaped" => assert_eq!(daemon.on_workload("workload-reaped", browser).rule(), 7),
            "spared" => {
                assert!([4, 6].contains(&daemon.on_workload("workload-detached", browser).rule()));
                daemon.barrier();
                assert!(process::is_alive(browser) && daemon.victims(browser).is_empty());
                daemon.ask(&["reap", &browser.to_string()]);
            }
            fate => assert_eq!(fate, "gone"),
        }
        chromium::wait_all_gone();
    }
}

macro_rules! rows {
    ($($test:ident: $name:literal => $start:ident,)*) => {
        $(#[test]
        fn $test() {
            isolated(|| check_row($name, $start));
        })*

        #[test]
        fn every_row_of_the_manual_is_tested() {
            assert_eq!(table(HEADING).map(|cells| cells[0]).collect::<Vec<_>>(), [$($name),*]);
        }
    };
}

rows! {
    npx_hides_no_owner: "Python → `npx`" => npx,
    uv_hides_no_owner: "Python → `uv run`" => uv,
    bwrap_hides_no_owner: "Python → `bwrap --unshare-pid`" => bwrap,
    unshare_hides_no_owner: "Python → `unshare --fork --pid`" => unshare,
    a_script_at_a_terminal_answers_for_its_browser: "A terminal's bash → `job.sh`" => terminal,
    a_script_in_a_containers_loop_answers_for_its_browser: "A container's tini → `sh` loop → `job.sh`" => container,
}
