"""What in a log should make a reader doubt the audit, or act before anything else."""

from collections import Counter
from collections.abc import Iterator

from urusilla_core.base import canonical
from urusilla_core.traffic.audit.result import Cache
from urusilla_core.traffic.audit.totals import Totals

_WIDEST_GAP, _MOST_GAPS_NAMED = 0.25, 5
_WIDEST_CACHE_GAP = 15  # points
HOW_TO_CACHE = (
    "Anthropic caches only when a request has `cache_control`. OpenAI and Gemini cache by "
    "themselves on recent models, so check the model, and any gateway in between."
)


def about_counts(agents: dict[str, Totals]) -> list[str]:
    gaps = []
    for name, own in agents.items():
        if abs(own.theirs - own.ours) > _WIDEST_GAP * own.theirs:
            cause = (
                "Something is missing from the log, such as tool definitions or a system prompt."
                if own.theirs > own.ours
                else "The provider's count may leave out cached tokens, or it cut the prompts."
            )
            gaps.append(
                f"For {name}, the provider counted {own.theirs:,} input tokens, and the log holds "
                f"about {own.ours:,}. {cause}"
            )
    return gaps[:_MOST_GAPS_NAMED]


def about_the_cache(cache: Cache) -> Iterator[str]:
    ours, theirs = cache.cacheable_percent_where_reported, cache.reported_percent
    if cache.unused_saving_percent is not None:
        could = f"{cache.cacheable_percent:.0f}% of the input could come from a prompt cache"
        cut = f"cut the input bill by up to {cache.unused_saving_percent:.0f}%"
        if theirs is None:
            more = f"{cache.unused_saving:,.2f} more" if cache.unused_saving else "more"
            yield (
                f"{could}. The log has no cached counts, and our figures assume that it did. If "
                f"your bill shows no cached tokens, these calls cost {more}, and caching could "
                f"{cut}. {HOW_TO_CACHE}"
            )
        else:
            amount = f" ({cache.unused_saving:,.2f} in this log)" if cache.unused_saving else ""
            yield (
                f"{could}, and the provider reported no cached tokens. Caching could {cut}"
                f"{amount}. {HOW_TO_CACHE}"
            )
    elif ours is not None and theirs is not None and ours - theirs > _WIDEST_CACHE_GAP:
        yield (
            f"We expect {ours:.0f}% of the input to be cached, and the provider reported "
            f"{theirs:.0f}%. Its cache may expire sooner or need a longer prefix, so policies "
            "are priced at the provider's rate of hits."
        )


def about_models(models: Counter[str]) -> Iterator[str]:
    if len(models) > 1:
        names = canonical.clip(", ".join(name for name, _ in models.most_common()), 200)
        yield (
            f"This log has calls to {len(models):,} models ({names}), and --price is applied to "
            "all of them alike. For true amounts, audit each model's calls apart."
        )
