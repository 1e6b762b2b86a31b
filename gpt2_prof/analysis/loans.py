"""What a pass could gain from another folder's kernels, estimated from the two profiles."""

from dataclasses import dataclass

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.ops import GROUPS, OP_OF_PART
from gpt2_prof.ops.op import Group

CLEAR_LEAD = 1.5
SAME_TIME = 1.05
LEAST_SAVING = 0.005  # of the host's GPU time


@dataclass(frozen=True)
class KernelLoan:
    """The donor's kernels for one group, in place of the host's."""

    host: Profile
    donor: Profile
    group: Group

    @property
    def ms(self) -> float:
        return self.donor.groups[self.group]

    @property
    def saved_ms(self) -> float:
        return self.host.groups[self.group] - self.ms

    @property
    def caveat(self) -> str | None:
        """Say so if the op that the kernels belong to fails in the donor."""
        wrong = next((part for part in self.donor.among(GROUPS[self.group]) if part.wrong), None)
        if not wrong:
            return None
        op = OP_OF_PART[wrong.name].name if wrong.name in OP_OF_PART else wrong.name
        if op == wrong.name:
            return f"That {op} is wrong as it stands, and would have to be repaired first."
        return f"As {op} is wrong in {self.donor.variant}, that {self.group} has yet to be verified."


def folder_profiles(results: Results, like: Profile) -> list[Profile]:
    """Return the traces of single folders that can be set against this one, the wrong ones too."""
    pairs = (results.compare(name, like.shape, like.variant).profiles for name in results.single_overlays)
    return [pair[1] for pair in pairs if pair and pair[0] is like and not results.same_pass(pair[1].variant)]


def _does_the_work(donor: Profile, host: Profile, group: Group) -> bool:
    """A wrong kernel that beats its floor leaves work out, and a fusion elsewhere takes some away."""
    ours, theirs = (profile.among(GROUPS[group]) for profile in (donor, host))
    return (
        bool(ours)
        and [(part.name, part.calls) for part in ours] == [(part.name, part.calls) for part in theirs]
        and all(part.floor_ms and part.ms > part.floor_ms for part in ours if part.wrong)
    )


def loans_to(results: Results, host: Profile) -> list[KernelLoan]:
    """Return a loan for each group that another folder does far faster, the largest saving first."""
    folders, found = folder_profiles(results, host), []
    for group, ms in host.groups.items():
        able = [profile for profile in folders if _does_the_work(profile, host, group)]
        least = min((profile.groups[group] for profile in able), default=ms)
        if ms > CLEAR_LEAD * least and ms - least > LEAST_SAVING * host.ms:
            # Later folders may inherit a kernel. Among near equals the first supplied it.
            donor = next(profile for profile in able if profile.groups[group] <= SAME_TIME * least)
            found.append(KernelLoan(host, donor, group))
    return sorted(found, key=lambda loan: -loan.saved_ms)
