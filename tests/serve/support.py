import asyncio

from kernel import StoreError


def said(chat):
    return [post.text for post in chat.sim.sent]


def dm(chat, *texts, who="ada"):
    return [chat.say(who, str(text), room="dm") for text in texts]


def parrot(context):
    return context.text


class Stuck:
    """An agent that hangs on some texts until it is let go."""

    def __init__(self, *texts):
        self.texts, self.reached, self.go = texts, asyncio.Event(), asyncio.Event()

    async def __call__(self, context):
        if not self.texts or context.text in self.texts:
            self.reached.set()
            await self.go.wait()
        return context.text


def next_result(bot, wanted=lambda result: True):
    future = asyncio.get_running_loop().create_future()
    bot.subscribe(lambda result: future.done() or (wanted(result) and future.set_result(result)))
    return future


class FullDisk:
    """Makes every commit fail until `free` is called."""

    def __init__(self, bot):
        self.store, self.refusals, loop = (
            bot.inbound.store,
            asyncio.Queue(),
            asyncio.get_running_loop(),
        )

        def refuse(statements):
            loop.call_soon_threadsafe(self.refusals.put_nowait, None)
            raise StoreError("the disk is full")

        self.store._commit = refuse

    async def refuses(self, times):
        for _ in range(times):
            await self.refusals.get()

    def free(self):
        del self.store._commit
