"""Print the result of verifying the hash chains."""

from finalsay.cli.output import print_json, print_table
lazy from finalsay.ledger.verification import VerificationResult, require_valid_chains


def report_verification(
    chains: list[VerificationResult], as_json: bool, **extra_fields: object
) -> None:
    """Print the result for each chain, and raise an error if any failed verification."""
    if as_json:
        print_json(
            {
                "ok": not any(chain.fault for chain in chains),
                **extra_fields,
                "chains": chains,
            }
        )
    else:
        rows = (
            [chain.program, chain.position, chain.hash, chain.fault or "sound"] for chain in chains
        )
        print_table(["chain", "position", "head hash", "state"], rows)
    require_valid_chains(chains)
