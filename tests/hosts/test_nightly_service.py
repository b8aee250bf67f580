"""The program that runs the guides to filtering, the nightly job and serving."""

from support import ROOT, run_python


def test_workers_follow_the_nightly_job_and_each_others_edits():
    program = ROOT / "integration" / "nightly_service.py"
    output = run_python(
        "import subprocess, sys; subprocess.run([sys.executable, sys.argv[1]], check=True)", program
    )
    assert (
        "Monday's best for item 7: sku-7\n" in output and "Tuesday's best for item 7: sku-7\n" not in output
    )
    assert "item 6020: sku-6020\n" in output and "Corrected prices: 6\n" in output
