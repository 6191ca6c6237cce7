from .findings import format_findings as format_findings, load_reference as load_reference
from .protocol import CLAIMS as CLAIMS, CONTROLS as CONTROLS, Claim as Claim
from .run import run_audit as run_audit
from .verdicts import estimate_claims as estimate_claims, judge_claims as judge_claims
