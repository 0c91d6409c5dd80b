"""The GPUs and the live objects of `%devcheck`, as HTML."""

from __future__ import annotations

from devdoctor.render import parts
from devdoctor.render.markup import MUTED, code, div, escaped, grid
from devdoctor.report import Gpu, Report, size_text

_FILLS = (
    "var(--jp-brand-color1, #1976d2)",
    "repeating-linear-gradient(45deg, var(--jp-brand-color1, #1976d2) 0 2px, #1976d255 2px 5px)",
    "#888",
    "#8883",
)


def panel(report: Report) -> str:
    rows = [
        (code(name), *map(escaped, rest[:-1]), div(escaped(rest[-1]), "text-align:right"))
        for name, *rest in parts.object_rows(report)
    ]
    return "".join(map(_gpu, report.gpus)) + grid([(*row, "") for row in rows])


def _gpu(gpu: Gpu) -> str:
    facts = f'<span style="{MUTED};margin-left:12px">{escaped(parts.gpu_facts(gpu))}</span>'
    heading = div(f"{code(f'cuda:{gpu.index}')} <b>{escaped(gpu.name)}</b>{facts}")
    shares = list(zip(parts.memory_shares(gpu), _FILLS, strict=False))
    if not shares or not gpu.memory_total:
        return div(heading, "margin:6px 0")
    segments = "".join(
        div("", f"flex:0 0 {100 * size / gpu.memory_total:.2f}%;background:{fill}") for (_, size), fill in shares
    )
    bar = div(segments, "display:flex;height:10px;max-width:620px;margin:3px 0;border-radius:2px;overflow:hidden")
    swatch = "display:inline-block;width:9px;height:9px;margin-right:5px;border-radius:2px"
    legend = "".join(
        div(f'<span style="{swatch};background:{fill}"></span>{label} {size_text(size)}')
        for (label, size), fill in shares
    )
    return div(heading + bar + div(legend, "display:flex;flex-wrap:wrap;column-gap:16px"), "margin:6px 0 10px")
