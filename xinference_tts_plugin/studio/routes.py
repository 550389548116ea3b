"""The studio's own routes. A page asks for its view again and again, so a lost answer costs nothing."""

import asyncio
import time
from collections.abc import Mapping

from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ..utils.wire import SAMPLE_RATE_HEADER
from .gate import COOKIE
from .i18n import Translator
from .live import POLL_SECONDS
from .page import Page, PageContext
from .visitors import Visitor

LIVE_WAIT = 15  # seconds for a press of Speak to arrive, which its request for audio may overtake


class _Poll(BaseModel):
    """The browser repeats each press until a poll has been answered."""

    page: str
    locale: str
    stops: dict[str, float] = Field(default={}, max_length=50)  # a job's name, and when Stop was pressed
    answers: dict[str, bool] = Field(default={}, max_length=50)  # a notice's id, and whether it was confirmed


def routes(context: PageContext, pages: Mapping[str, Page]) -> list[Route]:
    def view_of(visitor: Visitor, poll: _Poll) -> dict[str, object]:
        for name, stamp in poll.stops.items():
            visitor.stop(name[:80], stamp)
        for id, confirmed in poll.answers.items():
            visitor.answer(id, confirmed)
        context.watcher.wanted.set()
        page, tr = pages[poll.page], Translator.of(poll.locale)
        revision = page.revision(visitor, tr)
        problem = context.watcher.problem
        slots = {"server-notice": problem.html(tr, closable=False) if problem else ""}
        with visitor.lock:
            shown = {place: notice for place, notice in visitor.notices.items() if not notice.has_expired}
            visitor.notices = shown
            slots["launches"] = "".join(
                notice.html(tr) for place, notice in sorted(shown.items()) if place not in pages
            )
            slots["notice"] = shown[poll.page].html(tr) if poll.page in shown else ""
            slots |= {slot.name: html for slot, html in page.view(visitor, tr).items()}
            is_busy = any(job.is_running for job in visitor.jobs.values())
        return {"revision": revision, "slots": slots, "busy": is_busy}

    async def view(request: Request) -> Response:
        if (visitor := context.visitors.find(request.cookies.get(COOKIE, ""))) is None:
            # The page then refreshes itself, which makes it known. If the studio has restarted, it reloads.
            return JSONResponse({"run": request.app.get_blocks().app_id})
        try:
            poll = _Poll.model_validate_json(await request.body())
        except ValidationError:
            return Response(status_code=400)
        if poll.page not in pages:
            return Response(status_code=400)
        return JSONResponse(await run_in_threadpool(view_of, visitor, poll))

    async def live(request: Request) -> Response:
        deadline = time.monotonic() + LIVE_WAIT
        while not await request.is_disconnected():
            visitor = context.visitors.find(request.cookies.get(COOKIE, ""))
            audio = visitor.live if visitor else None
            if audio and audio.stamp == request.path_params["stamp"]:
                if audio.sample_rate:
                    headers = {SAMPLE_RATE_HEADER: str(audio.sample_rate)}
                    return StreamingResponse(audio.listen(), headers=headers, media_type="audio/pcm")
                if audio.ended:
                    break
            elif time.monotonic() > deadline:
                break
            await asyncio.sleep(POLL_SECONDS)
        return Response(status_code=204)

    return [Route("/studio/view", view, methods=["POST"]), Route("/studio/live/{stamp:int}", live)]
