"""What a send costs in the playground: python -m tests.lab.measure"""

import asyncio
from statistics import median
from time import perf_counter

from channels_demo.lab import Lab


async def send_cost(messages, platform="slack", sends=15):
    """Median seconds from a click on Send to an updated pane that already has `messages`."""
    lab = Lab(platform)
    for number in range(messages):
        await lab.say("ada", f"@bot question {number}" if number % 2 else f"remark {number}")
    playground, times = lab.playground(), []
    await playground.idle()
    for _ in range(sends):
        playground.message.value = "@bot will it rain?"
        started = perf_counter()
        playground.buttons["send"].click()
        await playground.idle()
        times.append(perf_counter() - started)
    assert len(lab.steps) == messages + sends and not playground.problem.value
    return median(times)


if __name__ == "__main__":
    for platform in ("slack", "telegram", "matrix"):
        few, full, many = (asyncio.run(send_cost(n, platform)) * 1e3 for n in (10, 30, 2000))
        print(f"{platform}: {few:.1f} ms with 10, {full:.1f} with 30, {many:.1f} with 2,000")
