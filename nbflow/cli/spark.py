"""`nbflow spark`: the warm Spark servers."""

import time

import click


@click.group()
def spark() -> None:
    """Show or stop the warm Spark servers."""


@spark.command()
def status() -> None:
    """List your Spark servers."""
    from nbflow.model.times import spell
    from nbflow.spark_server.registry import running

    with running() as servers:
        for server in servers:
            record, port = server.record(), server.number("port")
            if port is None:
                state = "starting"
            elif server.held("users"):
                state = "in use"
            else:
                state = f"idle for {spell(max(0, time.time() - server.last_used()))} of {spell(record.idle)}"
            click.echo(f"{record.folder}: running, {state}")
            facts = {"master": record.master, "pid": server.number("pid"), "port": port, "log": server.log}
            click.echo("  " + ", ".join(f"{name} {fact}" for name, fact in facts.items() if fact))
    if not servers:
        click.echo("No Spark server is running.")


@spark.command()
def stop() -> None:
    """Stop your Spark servers, even those in use."""
    from nbflow.spark_server.registry import stop_all

    count = stop_all()
    click.echo(f"Stopped {count} Spark server{'s' * (count > 1)}." if count else "No Spark server is running.")
