"""The first tables. A released revision never changes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "unskew_models",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("wordings", sa.JSON, nullable=False),
        sa.Column("attributes", sa.JSON, nullable=False),
        sa.Column("has_plain", sa.Boolean, nullable=False),
    )
    op.create_table(
        "unskew_predictions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("image_sha256", sa.Text, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("plain_label", sa.Text),
        sa.Column("other_labels", sa.Boolean, nullable=False),
        sa.Column("supplied_attribute", sa.Text),
        sa.Column("inferred_attribute", sa.Text),
        sa.Column("true_label", sa.Text),
        sa.Column("true_attribute", sa.Text),
        sa.Column("labelled_at", sa.Double),
        sa.Column("mix_attribute", sa.Text),
        sa.Column("group_attribute", sa.Text),
        sa.Column("attribute_source", sa.Text, nullable=False),
        sa.Column("scores", sa.JSON, nullable=False),
        sa.Column("plain_scores", sa.JSON(none_as_null=True)),
        sa.Column("graph_digest", sa.Text),
        sa.Column("embedding", sa.LargeBinary),
        sa.Index("unskew_predictions_by_time", "model", "time"),
        sa.Index("unskew_predictions_by_labelled_at", "model", "labelled_at"),
    )
    op.create_table(
        "unskew_attribute_slots",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "unskew_tallies",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("span", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("attribute", sa.Text, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
        sa.Column("correct", sa.BigInteger, nullable=False),
        sa.Column("plain_correct", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
