// Neither criterion nor libtest. It knows no `--list`, and must not be started.
fn main() {
    panic!("started");
}
