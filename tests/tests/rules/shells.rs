//! What the end of a shell says about its background job, and the names under which shells and wrappers run.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use procwarden_tests::{Browser, Daemon, Launch, Puppet, Running, Signal, isolated, paths, process};

/// Has `owner` run `BROWSER & COMMAND` in the shell that `shell` makes of that text. Returns the browser and the command.
fn beside_a_command(owner: &mut Puppet, shell: impl FnOnce(String) -> Launch) -> (Running, Puppet) {
    let plan = Browser::new();
    let text = format!("{} & {}", plan.launch().argv.join(" "), paths::stand_in("curl"));
    let command = owner.spawn_puppet(shell(text));
    (plan.running(), command)
}

fn command_string(shell: &str) -> impl FnOnce(String) -> Launch {
    move |text| Launch::new([shell, "-c", &text])
}

/// bash becomes the last command of a string by itself in many cases, and in all when told to.
fn ending_in_exec(text: String) -> Launch {
    Launch::new(["bash", "-c", &text.replace("& ", "& exec ")])
}

fn script_file(text: String) -> Launch {
    let file = paths::scratch("script").join("job.sh");
    fs::write(&file, text).unwrap();
    Launch::new(["bash"]).arg(file.display())
}

#[test]
fn the_status_of_a_command_string_says_nothing_about_its_background_job_but_that_of_a_script_does() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("agent");
        for (browser, mut command) in [
            beside_a_command(&mut owner, command_string("bash")),
            beside_a_command(&mut owner, command_string("sh")),
            beside_a_command(&mut owner, ending_in_exec),
            beside_a_command(&mut owner, |text| command_string("bash")(text).behind(&["timeout", "600"])),
        ] {
            command.exit(7);
            daemon.expect_detached(&browser, 9);
        }
        let (browser, mut command) = beside_a_command(&mut owner, script_file);
        command.exit(7);
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_subshell_that_fails_leaves_its_job_to_the_script_and_one_that_is_killed_abandons_it() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("agent");
        let in_subshell = |text| script_file(format!("({text}; exit $?); sleep 600"));
        let (of_failing, mut failing) = beside_a_command(&mut owner, in_subshell);
        let (of_killed, _command) = beside_a_command(&mut owner, in_subshell);
        failing.exit(1);
        process::signal(process::parent(of_killed.pid).unwrap(), Signal::SIGKILL);
        daemon.expect_reaped(&of_killed, 7);
        daemon.expect_detached(&of_failing, 9);
    });
}

#[test]
fn a_command_string_abandons_its_job_when_it_is_killed_or_fails_after_its_callers_death() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("agent");
        let (of_killed, killed) = beside_a_command(&mut owner, ending_in_exec);
        let (of_failing, mut failing) = beside_a_command(&mut owner, ending_in_exec);
        killed.kill();
        daemon.expect_reaped(&of_killed, 7);
        owner.kill();
        failing.exit(1);
        daemon.expect_reaped(&of_failing, 7);
    });
}

#[test]
fn a_program_that_a_command_string_became_answers_for_the_browsers_that_it_starts_itself() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Puppet::start_as(&Puppet::launch("script").in_shell(r#"exec "$@""#));
        let browser = script.open(&Browser::new());
        script.exit(1);
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn nohup_and_timeout_are_known_as_ubuntu_and_red_hat_install_them() {
    isolated(|| {
        let daemon = Daemon::start();
        let folder = paths::scratch("bin");
        let [ubuntu_nohup, ubuntu_timeout] = ["nohup", "timeout"].map(|name| {
            let installed = paths::install(format!("/usr/bin/{name}").as_ref(), &format!("gnu{name}"));
            symlink(installed, folder.join(name)).unwrap();
            folder.join(name).display().to_string()
        });
        for (wrapper, rule) in [(&[&*ubuntu_nohup][..], 6), (&[&*ubuntu_timeout, "600"], 7)] {
            let mut owner = Puppet::start("script");
            let browser = owner.open_as(&Browser::new(), |launch| launch.behind(wrapper));
            owner.kill();
            assert_eq!(daemon.on_workload("owner-died", browser.pid).rule(), rule, "{wrapper:?}");
        }

        // Red Hat's are one-line scripts whose interpreter is the single executable. `cat` stands for any other.
        let single = paths::stand_in("coreutils");
        for (name, rule) in [("nohup", Some(6)), ("timeout", Some(7)), ("cat", None)] {
            let script = paths::scratch("bin").join(name);
            fs::write(&script, format!("#!{single} --coreutils-prog-shebang={name}\n")).unwrap();
            fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
            let mut owner = Puppet::start("script");
            let wrapper = Launch::new([script.display()]).obeying();
            let browser = owner.spawn_puppet(wrapper).open(&Browser::new());
            owner.kill();
            daemon.barrier();
            let verdicts = daemon.all("owner-died");
            let verdict = verdicts.iter().find(|event| event.workload() == Some(browser.pid));
            assert_eq!(verdict.map(|event| event.rule()), rule, "{name}");
        }
    });
}

#[test]
fn closing_a_terminal_hands_off_the_jobs_of_nu_pwsh_and_xonsh_but_not_those_of_their_scripts() {
    isolated(|| {
        let daemon = Daemon::start();
        for (shell, rule) in [
            (Puppet::launch("nu"), 6),
            (Puppet::launch("pwsh").arg("-NoLogo").obeying(), 6),
            (Puppet::launch("python3").arg("/usr/bin/xonsh").obeying(), 6),
            (Puppet::launch("nu").arg("job.nu").obeying(), 7),
            (Puppet::launch("python3").arg("/usr/bin/xonsh").arg("job.xsh").obeying(), 7),
        ] {
            let mut running = Puppet::start_as(&shell);
            let browser = running.open(&Browser::new());
            process::signal(running.pid, Signal::SIGHUP);
            assert_eq!(daemon.on_workload("owner-died", browser.pid).rule(), rule, "{shell:?}");
            daemon.barrier();
            assert_eq!(process::is_alive(browser.pid), rule == 6);
        }
    });
}
