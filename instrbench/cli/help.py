"""`--help` with its options in groups, the common ones first."""

import click

# Options by their first flag. One that is in no group is the command's own, and so is common.
_COMMON = ("--suite", "--build", "--baseline", "--accept", "--limit", "-k", "-o", "--format")
_GROUPS = {
    "Measure more": ("--memory", "--time", "--python-functions", "--simulate", "--repeats"),
    "Counting": (
        *("-j", "--shard", "--timeout", "--framework", "--framework-args", "--rebuild"),
        "--pass-environ",
    ),
    "The gate": (
        *("--strict", "--fail-on-improvement", "--accept-only", "--rename"),
        "--ignore-environment",
    ),
    "The report": ("--report", "--all", "--lines", "--event", "--full-detail", "--keep-profiles"),
}


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            option.opts[0]: record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        listed = {flag for flags in (_COMMON, *_GROUPS.values()) for flag in flags}
        common = [*_COMMON, *(flag for flag in records if flag not in listed)]
        for title, flags in {"Options": common, **_GROUPS}.items():
            if rows := [records[flag] for flag in flags if flag in records]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)
