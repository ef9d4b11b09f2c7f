"""The Nodes page: each node's health."""

from edgegait.console.web import Page, Request, Response

page = Page("nodes", "Nodes")


@page.get("/nodes")
def nodes(request: Request) -> Response:
    return request.render("nodes.html", nodes=sorted(request.console.live.nodes.items()))
